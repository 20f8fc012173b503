"""Search for one macro, as the macro paper does, and confirm it."""
