package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Subject returns a certificate's subject as RFC 2253 writes it, and so as Kafka does.
func Subject(certificate *x509.Certificate) string {
	var names pkix.RDNSequence // unlike certificate.Subject, it keeps the order
	if _, err := asn1.Unmarshal(certificate.RawSubject, &names); err != nil {
		return ""
	}
	return names.String()
}

// NameRules turn a subject into a user's name. The first that matches counts.
type NameRules []nameRule

type nameRule struct {
	pattern           *regexp.Regexp
	replacement, fold string
}

var (
	ruleSyntax = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)
	javaGroup  = regexp.MustCompile(`\\.|\$\d`)
)

// ParseNameRules reads ssl.principal.mapping.rules.
func ParseNameRules(text string) (rules NameRules, err error) {
	for rules == nil || strings.TrimSpace(text) != "" {
		found := ruleSyntax.FindStringSubmatch(text)
		if found == nil {
			return nil, errors.New("each rule must be DEFAULT or RULE:pattern/replacement/, which L or U may follow")
		}
		if text = text[len(found[0]):]; !strings.Contains(found[0], "RULE:") {
			found[1], found[2] = "(?s:.*)", "$0"
		}
		rule := nameRule{fold: found[3], replacement: javaGroup.ReplaceAllStringFunc(found[2], func(part string) string {
			if part[0] == '$' { // Go would read $1x as one name
				return "${" + part[1:] + "}"
			}
			return strings.ReplaceAll(part[1:], "$", "$$")
		})}
		if rule.pattern, err = regexp.Compile("^(?:" + found[1] + ")$"); err != nil {
			return nil, err
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// User returns the name for a subject.
func (rules NameRules) User(subject string) (string, error) {
	for _, r := range rules {
		if !r.pattern.MatchString(subject) {
			continue
		}
		switch name := r.pattern.ReplaceAllString(subject, r.replacement); r.fold {
		case "L":
			return strings.ToLower(name), nil
		case "U":
			return strings.ToUpper(name), nil
		default:
			return name, nil
		}
	}
	return "", fmt.Errorf("none of ssl.principal.mapping.rules matches %q", subject)
}
