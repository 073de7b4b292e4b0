"""Images, video, COCO files and drawing. Nothing here imports torch."""
