"""Internal. The engines that continue a conversation."""
