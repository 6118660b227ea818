"""Running the notebooks: in order, through papermill, or one by itself."""
