"""The methods: one folder a family, one file a method, and the parts that they share."""
