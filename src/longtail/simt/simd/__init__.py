"""Routines as masked vector code for the CPU."""
