"""Prediction and control by simulation."""
