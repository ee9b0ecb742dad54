"""The benchmarks. They print figures and judge none."""
