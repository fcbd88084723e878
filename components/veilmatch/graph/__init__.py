"""The DGR network: node generator, SE-GAT, occlusion segmenter and adapters."""
