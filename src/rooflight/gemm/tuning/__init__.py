"""A trace's GEMMs as the BLAS library saw them, and as its tuners take them."""
