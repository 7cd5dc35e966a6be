package jaas

import (
	"maps"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestOptionsAreReadAsJavaReadsThem(t *testing.T) {
	for options, password := range map[string]string{
		`password="a b;c=d"`:                      "a b;c=d",
		`password='it"s'`:                         `it"s`,
		`password = bare_word-1.$`:                "bare_word-1.$",
		`password="a\"b\\c\qd"`:                   `a"b\cqd`,
		`password="\t\101\7\477"`:                 "\tA\a'7",
		`password="//not /*a*/ comment"`:          "//not /*a*/ comment",
		`password="new" /* password="old" */`:     "new",
		"password=\"new\" // password=\"old\"\n":  "new",
		"password=\"new\" / password=\"old\"\r\n": "new",
		`password="first" password="last"`:        "last",
		`password=""`:                             "",
	} {
		module, err := Parse(" " + PlainModule + " REQUIRED " + options + " ; ")
		if err != nil || module.Class != PlainModule || !maps.Equal(module.Options, map[string]string{"password": password}) {
			t.Errorf("%s: got %q, %v", options, module, err)
		}
	}
}

func TestMistakesAreNamedWithoutTheText(t *testing.T) {
	for text, want := range map[string]string{
		``:                                      "must begin",
		`hunter2 password="hunter2";`:           "must begin",
		`M required password="hunter2"`:         "must end",
		`M required password=hunter2/x;`:        "must end",
		`M required /* password="hunter2";`:     "must end",
		`M required password="hunter2;`:         "not closed",
		`M required password=hunter2!;`:         "outside quotes",
		`M required password "hunter2";`:        "form",
		`M required password==hunter2;`:         "form",
		`M required; N required a="hunter2";`:   "one login module",
		`KafkaClient { M required a=hunter2;};`: "outside quotes",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`M required a="b\101" /* c */ d=e;`)
	f.Add("a\\\"\n'/*")
	quoter := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)
	f.Fuzz(func(t *testing.T, text string) {
		if module, err := Parse(text); err == nil && len(module.Options) > strings.Count(text, "=") {
			t.Errorf("found options that are not there: %q", module.Options)
		}
		module, err := Parse(`M required password="` + quoter.Replace(text) + `";`)
		if utf8.ValidString(text) && (err != nil || !maps.Equal(module.Options, map[string]string{"password": text})) {
			t.Errorf("as a quoted password it became %q, %v", module.Options, err)
		}
	})
}
