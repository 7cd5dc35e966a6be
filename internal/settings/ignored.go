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
	"create.topic.policy.class.name":   {isSet, "it runs no Java classes, so the policy would not hold"},
	"alter.config.policy.class.name":   {isSet, "it runs no Java classes, so the policy would not hold"},
	"remote.log.storage.system.enable": {is("true"), "it has no tiered storage, so nothing would be copied there"},
	"log.cleaner.enable":               {is("false"), "it always compacts topics whose cleanup.policy says so"},
	"process.roles":                    {is("controller"), "each node is also a broker"},

	"controller.quorum.bootstrap.servers": {namesSeveral, "it needs their ids too, in controller.quorum.voters, or would form a cluster of its own"},
}

// unsafeEndings are the same for security settings, which may have a listener
// and a mechanism before them. Their values may be secrets, and are never shown.
var unsafeEndings = []struct {
	ending string
	asks   func(value string) bool
	lack   string
}{
	{"sasl.jaas.config", isSet, "it reads no JAAS. Make users with sasl.initial.user and 'kauri user set'"},
	{"sasl.server.callback.handler.class", isSet, "it runs no Java classes, and checks passwords against its own users"},
	{"principal.builder.class", isCustomBuilder, "it runs no Java classes. See ssl.principal.mapping.rules"},
	{"ssl.engine.factory.class", isSet, "it runs no Java classes"},
	{"connections.max.reauth.ms", isNotZero, "a connection authenticates only once"},
	{"ssl.cipher.suites", isSet, "it uses Go's choice of ciphers. To narrow that, set ssl.enabled.protocols=TLSv1.3"},
	{"ssl.key.password", isSet, "it reads no encrypted key. Decrypt it with 'openssl pkey', and protect the file instead"},
	{"ssl.keystore.key", isSet, "it reads keys from files. Use ssl.keystore.location"},
	{"ssl.keystore.certificate.chain", isSet, "it reads certificates from files. Use ssl.keystore.location"},
	{"ssl.truststore.certificates", isSet, "it reads certificates from files. Use ssl.truststore.location"},
}

func isNotZero(value string) bool { return value != "" && value != "0" }

func isCustomBuilder(value string) bool {
	return value != "" && !strings.HasSuffix(value, ".DefaultKafkaPrincipalBuilder")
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
	for _, rule := range unsafeEndings {
		if strings.HasSuffix(name, rule.ending) && rule.asks(strings.TrimSpace(value)) {
			return fmt.Errorf("kauri cannot honour %s: %s. Remove the setting to start without it", name, rule.lack)
		}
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
