"""Methods that do more work on each shard in order to need fewer rounds."""
