"""The generators and discriminators of the three GANs."""
