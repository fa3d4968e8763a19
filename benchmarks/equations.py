"""Residuals of differential equations in x and y, for any array library.

Each takes a function from axes to derivatives: ``u("")`` is the value, and ``u("xy")`` is ∂²u/∂x∂y.
"""

EQUATIONS = {
    "advection": lambda u: u("") + u("x") + u("y"),
    "advection-diffusion": lambda u: u("") + u("x") + u("y") + u("xx") + u("yy"),
    "eikonal": lambda u: u("x") ** 2 + u("y") ** 2 - 1,
    "Burgers": lambda u: u("y") + u("") * u("x") - 0.1 * u("xx"),
    "Monge-Ampère": lambda u: u("xx") * u("yy") - u("xy") ** 2 - 1,
    "Korteweg-de Vries": lambda u: u("y") + 6 * u("") * u("x") + u("xxx"),
}
