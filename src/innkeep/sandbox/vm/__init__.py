"""A QEMU microVM for each session, with a kernel of its own. QEMU itself runs in a namespace sandbox."""
