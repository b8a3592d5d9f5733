"""Which files and library versions a stage depends on."""
