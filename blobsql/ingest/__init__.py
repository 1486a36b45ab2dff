"""From files and bytes to stored images: find them, segment them in workers, commit in batches."""
