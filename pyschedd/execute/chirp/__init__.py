"""The parts of Chirp that local starters and shadows share."""
