"""What is done to a project as a whole: create, run, check and use it."""
