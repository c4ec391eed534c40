"""What the commands are made of: Hydra, folders, TensorBoard, plots and reports."""
