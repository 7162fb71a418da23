/* Remedies for llama.cpp, in its own flags. */
#ifndef DIAGNOSE_LLAMA_H
#define DIAGNOSE_LLAMA_H

#include "diagnose/rule.h"

/* Adds none for another program that uses ggml. */
void llama_advise_on_size(const struct shortage *shortage, struct finding *finding);
void llama_advise_on_pile(const struct shortage *shortage, struct finding *finding);

#endif
