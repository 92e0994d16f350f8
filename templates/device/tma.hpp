// <arch/tma> where there is no tensor memory accelerator: TMA stays undefined.
