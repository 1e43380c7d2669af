"""Band stacks: names, selection, bit depth, scaling, sensor models and RGB composites."""
