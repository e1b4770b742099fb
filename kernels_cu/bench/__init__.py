"""All measuring. ``harness.py`` has the steps of a measurement, and ``storage.py`` keeps the results.

``python -m kernels_cu bench`` measures the suites of ``workloads.json`` with ``run.py``, beside ``peers/``.
``studies/`` holds the other measurements, and ``freshness.py`` checks that the recordings still hold.
"""
