"""The networks: one encoder, and the stereo, walk and object networks that read it."""
