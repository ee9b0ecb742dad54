"""The stand-in AWS."""
