"""HTTP only: the public routes, and the routes that sandboxes call back."""
