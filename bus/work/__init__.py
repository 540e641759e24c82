"""Operations that send, claim and answer messages, and the prompts that workers receive."""
