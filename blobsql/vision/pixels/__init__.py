"""What is known of each pixel: its colour, bin, colour name and texture."""
