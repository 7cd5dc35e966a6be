package settings

import (
	"fmt"
	"strings"
)

// unsafeToIgnore tells, for settings that kauri lacks, whether a value asks for
// something that the operator would then wrongly rely on.
var unsafeToIgnore = map[string]struct {
	asks func(value string) bool
	lack string
}{
	"authorizer.class.name":            {isSet, "it has no access control, so every client could do everything"},
	"create.topic.policy.class.name":   {isSet, "it runs no Java classes, so the policy would not hold"},
	"alter.config.policy.class.name":   {isSet, "it runs no Java classes, so the policy would not hold"},
	"remote.log.storage.system.enable": {is("true"), "it has no tiered storage, so nothing would be copied there"},
	"log.cleaner.enable":               {is("false"), "it always compacts topics whose cleanup.policy says so"},
	"process.roles":                    {is("controller"), "each node is also a broker"},

	"controller.quorum.bootstrap.servers": {namesSeveral, "it needs their ids too, in controller.quorum.voters, or would form a cluster of its own"},
	"security.inter.broker.protocol":      {isSecured, "it has only plaintext listeners"},
}

func isSet(value string) bool        { return value != "" }
func namesSeveral(value string) bool { return len(SplitList(value)) > 1 }
func isSecured(value string) bool    { return value != "" && !strings.EqualFold(value, plaintext) }

func is(word string) func(string) bool {
	return func(value string) bool { return strings.EqualFold(value, word) }
}

func checkIgnorable(name, value string) error {
	if rule, ok := unsafeToIgnore[name]; ok && rule.asks(strings.TrimSpace(value)) {
		return fmt.Errorf("kauri cannot honour %s=%q: %s. Remove the setting to start without it", name, value, rule.lack)
	}
	return nil
}

func ignored(name string) string {
	for _, d := range topicTable {
		if d.name == name {
			return fmt.Sprintf("%q is ignored: it is a topic's setting, and the default for all topics is %s", name, d.brokerNames[0])
		}
	}
	return fmt.Sprintf("%q is ignored: kauri has no such setting", name)
}
