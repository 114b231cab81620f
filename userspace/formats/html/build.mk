# The flame graph's sources become one page, which the program embeds.
#
# make lint-page   eslint, and the JSDoc types

PAGE := userspace/formats/html
PAGE_SCRIPTS := $(filter-out %/main.js,$(sort $(wildcard $(PAGE)/*.js))) $(PAGE)/main.js
GENERATED += $(BUILD)/generated/page.inc

# The modules are joined into one, so their imports go, and their top-level names must differ.
$(BUILD)/generated/page.js: $(PAGE_SCRIPTS)
	$(call announce,JOIN)
	$(Q)sed '/^import .*;$$/d' $^ > $@

$(BUILD)/generated/page.inc: $(PAGE)/page.html $(PAGE)/page.css $(BUILD)/generated/page.js
	$(call announce,EMBED)
	$(Q)sed -e '/^<style>$$/r $(word 2,$^)' -e '/^<script type="module">$$/r $(word 3,$^)' $< | \
		od -An -v -tu1 | sed 's/[0-9]\+/&,/g' > $@

.PHONY: lint-page
lint-page:
	$(Q)NODE_PATH=/usr/share/nodejs eslint --format unix $(PAGE)
	$(Q)tsc -p $(PAGE)
