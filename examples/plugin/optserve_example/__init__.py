"""One method and one loss, to install beside optserve."""
