"""The distributions beside other libraries. Run ``python -m speed`` in the folder above."""
