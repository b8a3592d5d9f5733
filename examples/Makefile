# Each target only calls nofluke, which has to be on the PATH.
.PHONY: repro check ui

repro: ## Run what has changed; STUDY=name for one study
	nofluke run $(STUDY)

check: ## The CI gate; BASE=REV also compares with that revision, and REQUIRE=better asks for a gain
	nofluke check $(STUDY) $(if $(BASE),--base "$(BASE)") $(if $(REQUIRE),--require $(REQUIRE)) $(if $(MARKDOWN),--markdown "$(MARKDOWN)")

ui: ## MLflow's UI
	nofluke ui
