"""What the notebooks show: figures, diagrams and widgets."""
