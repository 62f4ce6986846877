"""What users ask for, and the results that they get."""
