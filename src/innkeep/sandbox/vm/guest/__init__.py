"""Code that runs beside QEMU (monitor, qemu) and in the machine (supervisor, roots). Standard library only."""
