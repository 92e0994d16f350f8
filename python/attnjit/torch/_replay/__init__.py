"""Repeats a function whose inputs change in value only, as a diffusion model's denoiser's do.

`tape` records one call's operators, `hoist` sorts out those that give the same result in every call,
`program` runs them once and the others for each call, as `schedule` orders them, and `graph` captures
those others. `rollout` takes a function through these stages. None of them knows a model.
"""
