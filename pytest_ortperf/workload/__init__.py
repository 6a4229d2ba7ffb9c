"""What gets run: model files and the inputs derived for them."""
