"""What a project stores."""
