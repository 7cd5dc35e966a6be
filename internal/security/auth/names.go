package auth

import (
	"cmp"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// attributeSET is one relative distinguished name of a subject. Package asn1 decodes a
// type as a SET only if the type's name ends in SET.
type attributeSET []struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

var (
	keywords = map[string]string{
		"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
		"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
	}
	special = regexp.MustCompile(`[,=+<>#;"\\]|^[ \r]+|[ \r]+$`)
)

// Subject returns a certificate's subject in RFC 2253 form exactly as Java writes it, so
// that ACLs made for Kafka still match. Package pkix has other keywords and escapes.
func Subject(certificate *x509.Certificate) string {
	var sets []attributeSET
	if _, err := asn1.Unmarshal(certificate.RawSubject, &sets); err != nil {
		return ""
	}
	var parts []string
	for _, set := range slices.Backward(sets) {
		var attributes []string
		for _, a := range set {
			attributes = append(attributes, attribute(a.Type.String(), a.Value.FullBytes))
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ",")
}

func attribute(oid string, encoded []byte) string {
	var text string
	if _, err := asn1.Unmarshal(encoded, &text); err != nil || keywords[oid] == "" {
		return fmt.Sprintf("%s=#%x", cmp.Or(keywords[oid], oid), encoded)
	}
	text = special.ReplaceAllStringFunc(text, func(run string) string { return `\` + strings.Join(strings.Split(run, ""), `\`) })
	return keywords[oid] + "=" + strings.ReplaceAll(text, "\x00", `\00`)
}

// NameRules turn a certificate's subject into a user name. The first rule that matches counts.
type NameRules []nameRule

type nameRule struct {
	pattern     *regexp.Regexp
	replacement string
	fold        func(name string) string
}

var (
	ruleSyntax = regexp.MustCompile(`^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)`)
	javaGroup  = regexp.MustCompile(`\\.|\$\d`)
	folds      = map[string]func(string) string{"L": strings.ToLower, "U": strings.ToUpper, "": func(name string) string { return name }}
)

// ParseNameRules reads ssl.principal.mapping.rules.
func ParseNameRules(text string) (rules NameRules, err error) {
	for rules == nil || strings.TrimSpace(text) != "" {
		found := ruleSyntax.FindStringSubmatch(text)
		if found == nil {
			return nil, errors.New("each rule must be DEFAULT or RULE:pattern/replacement/, which L or U may follow")
		}
		text = text[len(found[0]):]
		if !strings.Contains(found[0], "RULE:") { // DEFAULT keeps the whole subject
			found[1], found[2] = "(?s:.*)", "$0"
		}
		rule := nameRule{fold: folds[found[3]], replacement: javaGroup.ReplaceAllStringFunc(found[2], func(part string) string {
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
		if r.pattern.MatchString(subject) {
			return r.fold(r.pattern.ReplaceAllString(subject, r.replacement)), nil
		}
	}
	return "", fmt.Errorf("none of ssl.principal.mapping.rules matches %q", subject)
}
