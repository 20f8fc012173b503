"""How a loss is differentiated and stepped: by torch, or by the fast path for small networks."""
