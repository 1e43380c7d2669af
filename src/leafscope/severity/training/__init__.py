"""Training of the leaf and lesion U-Net. Importing its modules requires PyTorch."""
