"""What a person sees: the verdict first, then the causes by weight, then the command that fixes them."""
