"""The two models of the `objects` recipe: OWL-ViT, the "detector", and SigLIP 2, the "model"."""
