"""The two models of the `objects` recipe.

OWL-ViT, in the role "detector", proposes boxes. SigLIP 2, in the role "model", embeds regions and
whole pictures.
"""
