"""OpenAI's Responses protocol, which Azure and some other hosts speak too."""
