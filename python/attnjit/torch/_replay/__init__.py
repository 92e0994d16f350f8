"""Repeats a function whose inputs change in value only, as a diffusion model's denoiser's do.

`tape` records one call's operators, and `hoist` sorts out those whose result never changes.
`program` runs them once and the others in each call, as `schedule` orders them, and `graph`
captures those others. `watch` notices changes to what they take as fixed, and `rollout` takes a
function through these stages. None of them knows a model.
"""
