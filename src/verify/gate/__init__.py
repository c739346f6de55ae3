"""What a certificate must show before its strategy may trade real money."""
