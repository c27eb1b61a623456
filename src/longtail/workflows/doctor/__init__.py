"""What `longtail doctor` reports and checks."""
