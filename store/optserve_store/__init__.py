"""What the API and the workers share: tables, the lifecycle of work, blobs and the broker."""
