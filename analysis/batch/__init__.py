"""One command over many models: one table, one baseline file, and JUnit XML."""
