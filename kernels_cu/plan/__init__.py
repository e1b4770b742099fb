"""What plans are made of. Everything here is data, and nothing here touches an array or a GPU."""
