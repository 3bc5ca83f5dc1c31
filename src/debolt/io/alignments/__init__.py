"""Multiple sequence alignments as FASTA, A2M, A3M and Stockholm text."""
